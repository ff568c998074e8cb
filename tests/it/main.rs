//! Black-box tests of the built `hookrail` binary, against a real PostgreSQL and real sockets.

mod support;
