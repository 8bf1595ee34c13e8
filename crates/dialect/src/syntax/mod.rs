//! As much of C++'s structure as tokens show. Nothing here knows types.

pub(crate) mod code;
pub(crate) mod declarations;
pub(crate) mod file;
pub(crate) mod statements;
