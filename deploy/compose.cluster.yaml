# Nodes by role, on PostgreSQL, Redis and S3, behind a load balancer. Run ./make-secrets first.
name: memroute-cluster

x-settings: &settings
  MEMROUTE_TOKEN: ${MEMROUTE_TOKEN:?run ./make-secrets}
  MEMROUTE_STORE__URL: postgresql://memroute:${POSTGRES_PASSWORD:?run ./make-secrets}@postgres/memroute
  MEMROUTE_STREAM__URL: redis://:${REDIS_PASSWORD:?run ./make-secrets}@redis:6379/0
  MEMROUTE_COLD__URL: s3://memroute/cold
  AWS_ENDPOINT: http://s3:8333
  AWS_ALLOW_HTTP: "true"
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: memroute
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run ./make-secrets}

x-node: &node
  extends: {file: node.yaml, service: node}
  networks: [default, engines]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

x-engine: &engine
  networks: [engines]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}

services:
  api:
    <<: *node
    environment: {<<: *settings, MEMROUTE_ROLES: api, MEMROUTE_DRAIN_SECONDS: "3"}
    volumes: ["api:/data", "models:/models"]
    deploy: {replicas: 2}

  adapters: # one runs, and the other stands by
    <<: *node
    environment: {<<: *settings, MEMROUTE_ROLES: adapters}
    volumes: ["adapters:/data", "models:/models"]
    deploy: {replicas: 2}

  worker:
    <<: *node
    environment: {<<: *settings, MEMROUTE_ROLES: worker}
    volumes: ["worker:/data", "models:/models"]
    deploy: {replicas: 2}

  compactor:
    <<: *node
    environment: {<<: *settings, MEMROUTE_ROLES: compactor}
    volumes: ["compactor:/data", "models:/models"]

  balancer:
    <<: *engine
    image: haproxy:3.2-alpine
    networks: [default]
    ports: ["127.0.0.1:8700:8700"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    read_only: true
    cap_drop: [ALL]

  postgres:
    <<: *engine
    image: postgres:18
    environment:
      POSTGRES_USER: memroute
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./make-secrets}
    command: [-c, max_connections=300]
    shm_size: 256mb
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, memroute]
      interval: 2s
      start_period: 1m

  redis:
    <<: *engine
    image: redis:8.8
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run ./make-secrets}
    command:
      [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --save, "",
       --requirepass, "${REDIS_PASSWORD:?run ./make-secrets}"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 1m

  s3:
    <<: *engine
    image: &seaweedfs chrislusf/seaweedfs:4.18
    environment:
      AWS_ACCESS_KEY_ID: memroute
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run ./make-secrets}
    # Its master, volume server and filer ask for no key, so they listen inside the container alone.
    command:
      [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0,
       -volume.max=0, -master.volumeSizeLimitMB=1024, -master.telemetry=false]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      start_period: 1m

  bucket:
    image: *seaweedfs
    network_mode: service:s3
    entrypoint: [sh, -c, "echo 's3.bucket.create -name memroute' | weed shell -master=127.0.0.1:9333"]
    depends_on:
      s3: {condition: service_healthy}

networks:
  engines: {internal: true}

volumes:
  api:
  adapters:
  worker:
  compactor:
  models:
  postgres:
  redis:
  s3:
