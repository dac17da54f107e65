# Floating licences that are used both by jobs and at people's desks.
#
#   loadsensors probe flexlm run="lmutil lmstat -a -c 27000@lic1"    # lists features to paste
#   qsub -l matlab=1 job.sh
probes:
  lic:
    kind: flexlm
    # The prolog runs this too, so every exec host needs it.
    run: /opt/flexlm/lmutil lmstat -a -c 27000@lic1
    # Two hosts for fail-over. Each runs `loadsensors serve`, and one of them is active.
    hosts: "master,shadow"
    push: true
    features:
      matlab: MATLAB
      # Jobs leave two seats for people at their desks.
      simulink: {feature: SIMULINK, keep: 2}
      # Another vendor has a feature of the same name.
      solver: {feature: solver, vendor: acmed}

  cfd:
    kind: rlm
    run: /opt/rlm/rlmutil rlmstat -a -c 5053@lic2
    hosts: master
    push: true
    # With -pe mpi 16 -l cfd_core=1, a job books 16 seats.
    per: slot
    features:
      cfd_core: cfd_parallel
