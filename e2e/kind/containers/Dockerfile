# The controller's image has all that the fixture needs.
ARG BASE
FROM ${BASE}
COPY fixture /usr/local/bin/
ENTRYPOINT ["fixture"]
CMD []
