# Run as docs/deployment.md describes. The root has the same path on the host and in the container,
# because the subscription file names its secrets by absolute paths.
name: hookrail

services:
  worker:
    build: ..
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 45s
    environment:
      DATABASE_URL: postgres://hookrail:${POSTGRES_PASSWORD:?set it in .env}@database/hookrail
      HOOKRAIL_ADMIN_TOKEN: ${HOOKRAIL_ADMIN_TOKEN:?set it in .env}
      HOOKRAIL_SECRET_KEY: ${HOOKRAIL_SECRET_KEY:?set it in .env}
    ports: ["127.0.0.1:8470:8470", "127.0.0.1:8471:8471"]
    volumes:
      # The worker writes only its status here, by which `hookrail configure` on the host finds it.
      - /var/lib/hookrail:/var/lib/hookrail
      - /var/lib/hookrail/config:/var/lib/hookrail/config:ro
      - /var/lib/hookrail/config/webhooks:/var/lib/hookrail/config/webhooks:ro
    depends_on:
      database: { condition: service_healthy }

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: hookrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, hookrail]
      interval: 2s
      retries: 30

volumes:
  database:
