# LiteLLM's proxy, the service that it asks, and the service's database. See docs/deploy/containers.md.
# The secrets come from the environment, or from a file .env beside this one.

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  litellm:
    <<: *confined
    build: {context: ., target: proxy}
    environment:
      LITELLM_MASTER_KEY: ${LITELLM_MASTER_KEY:?set it to a secret that starts with sk-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      TIGHTROPE_TOKEN: ${TIGHTROPE_TOKEN:?set it to a long secret}
      TIGHTROPE_URL: http://tightrope:8080
    volumes: ["./deploy/litellm-config.yaml:/etc/litellm/config.yaml:ro"]
    ports: ["127.0.0.1:4000:4000"]
    depends_on:
      tightrope: {condition: service_healthy}

  tightrope:
    <<: *confined
    build: {context: ., target: service}
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long secret}
      TIGHTROPE_STORE: postgresql://tightrope@postgres/tightrope
      TIGHTROPE_TOKEN: ${TIGHTROPE_TOKEN:?set it to a long secret}
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 20s
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: tightrope
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long secret}
    volumes: ["journal:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that first sets the database up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tightrope]
      interval: 5s
      start_period: 1m

volumes:
  journal:
