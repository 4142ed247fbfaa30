# From the repository's root: docker build -f deploy/Dockerfile -t rekindle .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY actions actions
COPY sim sim
COPY src src
RUN cargo build --release --locked --bin rekindle && mkdir -p /empty/rekindle

# A C library and root certificates, and no shell. For hooks, copy the binary into an image that has their tools.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/rekindle /usr/local/bin/rekindle
COPY --from=build --chown=65532:65532 /empty/ /var/lib/
ENV REKINDLE_STATE_DIR=/var/lib/rekindle
USER 65532:65532
WORKDIR /etc/rekindle
EXPOSE 7420
ENTRYPOINT ["/usr/local/bin/rekindle"]
CMD ["serve"]
