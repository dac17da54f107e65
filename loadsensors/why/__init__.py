"""All that explains why a job waits. `job` puts the parts together for `loadsensors why`."""
