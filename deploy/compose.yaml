# One machine: a single container on SQLite. Settings go in .env, beside this file.
name: memroute

services:
  server:
    extends: {file: node.yaml, service: node}
    ports: ["127.0.0.1:8700:8700"]
    volumes: ["data:/data", "models:/models"]

volumes:
  data:
  models:
