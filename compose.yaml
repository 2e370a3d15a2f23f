services:
  netlift:
    build: .
    init: true
    restart: unless-stopped
    # As long as server.drain_timeout, so that replies in flight can finish.
    stop_grace_period: 10m
    ports:
      - "127.0.0.1:8400:8400"
    # The upstreams' keys go in .env, beside POSTGRES_PASSWORD.
    env_file: .env
    environment:
      NETLIFT_STORAGE__URL: postgresql://netlift@postgres/netlift
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - data:/data
      - type: bind
        source: ./netlift.toml
        target: /data/netlift.toml
        read_only: true
        bind:
          create_host_path: false
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: netlift
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that runs the first set-up listens only on its socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=netlift"]
      interval: 5s
      retries: 12

volumes:
  data:
  postgres:
