# 300 hardware cells that four hosts, and programs outside Grid Engine, share.
#
#   loadsensors cells serve
#   loadsensors cells run --count 2 --where board=a -- ./bring-up
#   qsub -l cells_ids='c007+c[010-012]' job.sh

cell_server:
  # Without these two it listens on its Unix socket alone. Over TCP, changes need MUNGE.
  listen: ["unix:/run/loadsensors/cells.sock", "master:7480"]
  url: http://master:7480
  managers: [sgeadmin]

  pools:
    cells:
      ids: "c[001-300]"
      hosts: "node[1-4]"
      attributes:
        "c[001-150]": {board: a, revision: 1.10}
        "c[151-300]": {board: b, revision: 2}

    # Only certain combinations work, and the site's own manager has the last word.
    emulator:
      ids: "e[1-8]"
      sets: {left: "e[1-4]", right: "e[5-8]", whole: "e[1-8]"}
      status: /opt/site/hardware-manager status
      acquire: /opt/site/hardware-manager acquire
      release: /opt/site/hardware-manager release
      timeout: 1m
