# Things to count, and facts to ask for, from commands, files and processes.

probes:
  # A program prints one number: qsub -l seats=1
  seats:
    kind: command
    run: /opt/site/free-seats --pool simulation
    user: nobody
    interval: 5s
    consumable: true
    capacity: 20

  # A program prints `free=3` and `temperature=41.5`: qsub -l fpga_free=1
  fpga:
    kind: command
    run: [/opt/site/fpga-status, --all]
    values:
      free: {consumable: true, capacity: 4}
      temperature: DOUBLE

  # Node-locked software, four copies a host: qsub -l solver=1
  solver:
    kind: process
    match: [solver, "solver-*"]
    limit: 4
    interval: 2s

  # With `load_thresholds loadsensors_alarm=1`, a host that loses this disk takes no jobs.
  scratch:
    kind: disk
    path: /scratch
    critical: true

  # qsub -l patch=9.10
  patch:
    kind: file
    path: /etc/site/patch-level
    type: STRING

  # qsub -l build=true
  build:
    kind: static
    value: true
    type: BOOL
    hosts: "node[1-2]"

  # The site's old load sensor goes on working. If it hangs, `tokens` drops to 0.
  old:
    kind: script
    run: /opt/site/old-sensor.sh
    interval: 10s
    consumables: [tokens]

log:
  level: info
