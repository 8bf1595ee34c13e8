//! Tests that need no NVIDIA software: the driver is a mock, and the images are checked in.

mod diagnosis;
mod fake;
mod images;
mod launches;
mod peers;
mod statuses;
