//! Graphs.
//!
//! Drivers' stream capture is fragile, so work is recorded into Corral's own node list
//! ([`recording`]). The edges are derived from the accesses ([`plan`]), and the list is then
//! lowered to a native graph ([`lower`]). The list is kept for rebuilding, for eager replay and for
//! rendering.
//!
//! A [composite](super::Composite) operation cannot be a node of a native graph. Such operations
//! split the list into *subgraphs*. Each is lowered separately, and a [`replay`] submits subgraphs
//! and composite operations alternately. Most graphs have one subgraph.

mod dot;
mod lower;
mod plan;
mod recording;
mod replay;
mod state;
mod temporaries;

pub(crate) use self::recording::{NodeId, Recorder, Recording, Scope};
pub(crate) use self::replay::GraphState;
