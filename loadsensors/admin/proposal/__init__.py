"""The config that `loadsensors init` proposes. Nothing here changes the cell or the host."""
