# docs/containers.md says how to run this image.
FROM rust:1.95-bookworm AS build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libclang-dev python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches keep RocksDB, which takes about 30 minutes on two cores, and the crates.
ENV KERYX_CACHE=/cache/keryx CARGO_TARGET_DIR=/cache/target
RUN --mount=type=cache,target=/cache,sharing=locked \
    --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    scripts/setup.sh --static \
    && cargo build --locked --release --package keryx \
    && install -D /cache/target/release/keryx /out/keryx \
    && python3 scripts/package/notices.py > /out/THIRD-PARTY.txt

# The same Debian release, as the program needs the glibc that it was built on.
FROM debian:bookworm-slim
# The volume's group is root's, which is the group that OpenShift and `--user UID` give an arbitrary user.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 0 -m 0770 /data
COPY --from=build /out/keryx /usr/local/bin/keryx
COPY --from=build /out/THIRD-PARTY.txt /usr/share/doc/keryx/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/keryx/
# A folder within the volume, so that the node makes it, as its own user and closed to all others.
ENV KERYX_HOME=/data/keryx XDG_CACHE_HOME=/data/cache KERYX_METRICS=127.0.0.1:9379
USER 65532:65532
VOLUME /data
EXPOSE 5379/udp 5379/tcp
HEALTHCHECK --interval=10s --timeout=20s --start-period=60s CMD ["keryx", "health"]
# tini reaps what skills' programs leave behind. It signals only the node, so that they can finish their calls.
ENTRYPOINT ["tini", "--", "keryx"]
CMD ["run"]
