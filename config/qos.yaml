# Gold jobs start within five minutes, and nobody waits for ever.
#
#   loadsensors setup --apply     # the scheduler's weights
#   loadsensors qos plan          # the order, and why
#   loadsensors qos serve         # on one admin host
#   loadsensors qos report        # how long each class waited

qos:
  classes:
    gold:
      start_within: 5m
      users: [alice]
      projects: [tapeout]         # qsub -P tapeout, whoever submits
    silver:
      start_within: 30m
      user_lists: [designers]     # qconf -su designers
    standard:                     # no members: everyone else
      start_within: 2h

  # The earliest deadline goes first, unless you name a function of your own.
  # policy: site_policy:fewest_slots_first
