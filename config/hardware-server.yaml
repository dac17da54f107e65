# Boards that a site's own server hands out. It answers GET /state with:
#
#   {"firmware": "4.10", "boards": [{"id": "b1", "state": "free"}, ...]}

# Keys that start with x- are free for anchors.
x-rack: &rack
  kind: http
  url: https://rack.example.org:8443/state
  hosts: "node[1-4]"
  timeout: 2s
  # Everyone can read this file, so the token lives in one that only root can read.
  header_files:
    Authorization: /etc/loadsensors/rack-token

probes:
  # qsub -l boards=1
  boards:
    <<: *rack
    select: "length(boards[?state=='free'])"
    consumable: true
    capacity: 16
    per: job

  # qsub -l firmware='4.*'
  firmware:
    <<: *rack
    select: firmware
    type: RESTRING
    interval: 1m
