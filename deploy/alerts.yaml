# Prometheus alerting rules.
groups:
  - name: memroute
    rules:
      - alert: MemrouteDependencyDown
        expr: memroute_dependency_up == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} cannot use its {{ $labels.dependency }}; its log has the cause"
      - alert: MemrouteTaskFailing
        expr: memroute_task_failing
        for: 10m
        annotations:
          summary: "{{ $labels.task }} is failing on {{ $labels.instance }}; its log has the cause"
      - alert: MemrouteAdapterDown
        expr: max by (job, adapter) (memroute_adapter_state{state="running"}) == 0
        for: 5m
        annotations:
          summary: "No node is receiving from {{ $labels.adapter }}"
      - alert: MemrouteEventsWaiting
        expr: max by (job) (memroute_pending_events) > 0 unless sum by (job) (rate(memroute_events_total[5m])) > 0
        for: 5m
        annotations:
          summary: Events wait and none is acknowledged; see that a worker is running
      - alert: MemrouteEventsSetAside
        expr: max by (job) (memroute_set_aside_events) > 0
        annotations:
          summary: Events could not be applied; see `memroute status`, then `memroute retry`
      - alert: MemrouteErasureUnfinished
        expr: max by (job) (memroute_pending_erasures) > 0
        for: 1h
        annotations:
          summary: Erased text is hidden but still in a file
      - alert: MemrouteServerErrors
        expr: sum by (job) (rate(memroute_http_requests_total{status=~"5..", route=~"/v1/.*"}[5m])) > 0
        for: 10m
        annotations:
          summary: API calls keep failing
