# What every memroute container has. The two Compose files extend it.
services:
  node:
    build: {context: .., dockerfile: deploy/Dockerfile}
    env_file: [{path: .env, required: false}]
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 90s
    logging: {driver: local}
