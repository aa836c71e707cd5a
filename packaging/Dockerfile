# From the top of the checkout: docker build -f packaging/Dockerfile -t mcp-valet .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out

# A base to add stdio servers to, so it has a shell, a C library and apt.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home valet
COPY --from=build /out/bin/mcp-valet /usr/local/bin/
USER 10001
WORKDIR /home/valet
ENTRYPOINT ["mcp-valet"]
