# This host's config. $SGE_ROOT/$SGE_CELL/common/loadsensors.yaml, if it exists, is read instead.
# See loadsensors.yaml(5), and the examples in /usr/share/doc/loadsensors/config.
probes:
  gpu: {kind: gpu}
  facts: {kind: facts}
  scratch: {kind: disk, path: /tmp}
