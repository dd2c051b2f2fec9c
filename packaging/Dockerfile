# From the repository's root: docker build -f packaging/Dockerfile -t palpatine .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/palpatine

FROM debian:bookworm-slim
COPY --from=build /source/target/release/palpatine /usr/bin/palpatine
ENTRYPOINT ["palpatine"]
CMD ["agent"]
