//! Drives the built `xtask` as a contributor would.

#![cfg(unix)]

mod bench;
mod candle;
mod fixture;
mod releases;
mod sdk;
mod ssh;
mod suite;
mod support;
