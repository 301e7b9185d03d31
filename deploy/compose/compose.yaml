# A node and a worker. docs/containers.md says how to make the two secrets.
name: keryx

services:
  node:
    build: ../..
    image: keryx:0.1.0
    restart: unless-stopped
    environment:
      # A host's address, and the HOST:5379 at which others reach this machine. Either may be empty.
      KERYX_JOIN: ${KERYX_JOIN:-}
      KERYX_ANNOUNCE: ${KERYX_ANNOUNCE:-}
      KERYX_APPLY: /etc/keryx/agents.toml
      KERYX_API: 127.0.0.1:5380
      KERYX_PASSPHRASE_FILE: /run/secrets/passphrase
      KERYX_LIMITS_DRAIN_SECS: "20"
    # Longer than the drain, with time to close the database.
    stop_grace_period: 40s
    ports:
      - 5379:5379/udp
      - 5379:5379/tcp
    secrets: [adder-token, passphrase]
    volumes:
      - data:/data
      - ./agents:/etc/keryx:ro
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  worker:
    build:
      context: ../..
      dockerfile: deploy/worker/Dockerfile
    image: keryx-worker:0.1.0
    restart: unless-stopped
    init: true
    # The API listens on loopback only.
    network_mode: service:node
    depends_on:
      node:
        condition: service_healthy
        restart: true
    environment:
      KERYX_URL: http://127.0.0.1:5380
      TOKEN_FILE: /run/secrets/adder-token
    stop_grace_period: 40s
    secrets: [adder-token]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:

secrets:
  adder-token:
    file: secrets/adder-token
  passphrase:
    file: secrets/passphrase
