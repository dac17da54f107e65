# packaging/build-rpm defines the staged* macros. The files are final: nothing may strip them,
# compile them again, or offer the bundled libraries to other packages.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w1.xzdio

Name: loadsensors
Version: %{staged_version}
Release: %{staged_release}
Summary: Load sensor for Grid Engine: GPUs, shared hardware and licences
# Ours, and the bundled libraries'. The file "copyright" says which has which.
License: Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND LGPL-2.1-or-later AND MIT AND PSF-2.0
AutoReqProv: no
Requires: /usr/bin/%{staged_python}, glibc >= 2.28, bash, coreutils, grep, sed, util-linux
Recommends: logrotate
Suggests: munge

%description
Probes sample a host's resources in the background, and sge_execd gets its
answer at once. Hooks hand out particular GPUs and hardware cells to jobs.

%install
cp -a "%{staged}/." "%{buildroot}"

# Not in the post script: the old version's files are still there when that runs.
%posttrans
/usr/lib/loadsensors/package/activate

%preun
if [ "$1" = 0 ]; then /usr/lib/loadsensors/package/retire; fi

%files
%dir /etc/loadsensors
%config(noreplace) /etc/loadsensors/config.yaml
%config(noreplace) /etc/default/loadsensors
%config(noreplace) /etc/logrotate.d/loadsensors
/usr/bin/loadsensors*
/usr/lib/loadsensors
/usr/lib/systemd/system/*.service
/usr/lib/sysusers.d/loadsensors.conf
/usr/lib/tmpfiles.d/loadsensors.conf
/usr/share/bash-completion/completions/loadsensors
/usr/share/fish/vendor_completions.d/loadsensors.fish
/usr/share/zsh/site-functions/_loadsensors
/usr/share/man/man?/*
%dir /usr/share/doc/loadsensors
%license /usr/share/doc/loadsensors/copyright
%doc /usr/share/doc/loadsensors/README.md
%doc /usr/share/doc/loadsensors/config
%doc /usr/share/doc/loadsensors/docs
