FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin hookrail

# The image has no PostgreSQL. It needs DATABASE_URL and HOOKRAIL_ADMIN_TOKEN, or their _FILE forms, and writes nothing.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home hookrail \
    && mkdir -p /var/lib/hookrail/config/webhooks
COPY --from=build /source/target/release/hookrail /usr/local/bin/
USER 10001:10001
ENV HOOKRAIL_ROOT=/var/lib/hookrail HOOKRAIL_LISTEN=0.0.0.0:8470 HOOKRAIL_METRICS_LISTEN=0.0.0.0:8471
EXPOSE 8470 8471
ENTRYPOINT ["hookrail"]
CMD ["serve"]
