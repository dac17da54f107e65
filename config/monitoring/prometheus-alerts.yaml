# Alert rules for Prometheus. Name this file under `rule_files`, and scrape the services with job
# names that start with "loadsensors".
groups:
  - name: loadsensors
    rules:
      - alert: LoadsensorsDown
        expr: up{job=~"loadsensors.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer. See its journal."

      - alert: LoadsensorsProbeFailing
        expr: loadsensors_probe_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.probe }} fails on {{ $labels.instance }}. Run there: loadsensors probe {{ $labels.probe }}"

      # A host that stands by for a global probe has nothing in force, and is not at fault.
      - alert: LoadsensorsPushNotInForce
        expr: |
          loadsensors_push_in_force == 0
          unless on (name) (
            loadsensors_push_in_force == 1 and on (name) loadsensors_reading{host="global"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot push {{ $labels.name }}. Run: loadsensors doctor"

      - alert: LoadsensorsGpuOutOfService
        expr: loadsensors_gpu_info{state=~"sick|unknown"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is {{ $labels.state }}. Run there: loadsensors gpus"

      - alert: LoadsensorsGpuIdle
        expr: loadsensors_gpu_idle == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Job {{ or $labels.exported_job $labels.job }} of {{ $labels.owner }} leaves GPU {{ $labels.gpu }} of {{ $labels.instance }} idle."

      - alert: LoadsensorsGpuOverShare
        expr: loadsensors_gpu_over_share == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ or $labels.exported_job $labels.job }} of {{ $labels.owner }} takes more than its share of the memory of GPU {{ $labels.gpu }} on {{ $labels.instance }}."

      - alert: LoadsensorsLicenceExhausted
        expr: max by (name) (loadsensors_reading{host="global", name=~".+_free"}) == 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.name }} has been 0 for 30 minutes. Run: loadsensors usage --by user --since 1h"

      - alert: LoadsensorsCellsLongWait
        expr: loadsensors_cells_longest_wait_seconds > 4 * 3600
        labels: {severity: info}
        annotations:
          summary: "A request has waited over 4 hours for the pool {{ $labels.pool }}. Run: loadsensors cells list"

      - alert: LoadsensorsCellsOutOfService
        expr: |
          sum by (pool) (loadsensors_cells{state=~"broken|unknown|drained"})
          > sum by (pool) (loadsensors_cells) / 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the pool {{ $labels.pool }} is out of service. Run: loadsensors cells list"

      - alert: LoadsensorsJobsLate
        expr: loadsensors_qos_late_jobs > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of the class {{ $labels.class }} are late. Run: loadsensors qos plan"

      - alert: LoadsensorsQosStalled
        expr: time() - loadsensors_qos_counted_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The QoS server has not seen the jobs for 10 minutes. Run: journalctl -u loadsensors-qos"
