//! Submission order.
//!
//! The invariant: when an operation is enqueued, its stream has already been made to wait for every
//! earlier operation that conflicts with it, and before any other thread can look, the operation is
//! in the history of each allocation that it touches.
//!
//! An operation is identified by its *sequence number*: its one-based position in its stream. A
//! *frontier* is a vector clock, with a sequence number for each of several streams.
//!
//! - [`history`] records which operations used which bytes. It calls no driver.
//! - [`timeline`] numbers a stream's operations, and records events for them on demand.
//! - [`queue`] is the atomic step: check, wait, enqueue, publish.
//! - [`claims`] reserves memory for the host, or for an operation of several steps.
//! - [`health`], [`failures`] and [`aborts`] keep errors until a wait covers the work that had them.
//! - [`remote`] keeps Corral's internal operations from waiting for other ranks.

pub(super) mod aborts;
pub(super) mod claims;
mod failures;
pub(super) mod health;
pub(super) mod history;
mod inline_list;
pub(super) mod queue;
pub(super) mod remote;
pub(super) mod timeline;
