# The controller and the agent, without the sandbox. From the repository's root:
#   docker build --file deploy/Dockerfile --tag federate:0.1.0 .
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p federate --no-default-features --features aws,google

FROM debian:trixie-slim
# The cloud DNS providers need public roots.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /usr/share/doc/federate/
COPY --from=build /src/target/release/federate /usr/local/bin/
# A number, since the kubelet cannot tell that a name is not root.
USER 65532:65532
EXPOSE 6443 8443 9470
ENTRYPOINT ["federate"]
CMD ["run", "--listen=:9470"]
