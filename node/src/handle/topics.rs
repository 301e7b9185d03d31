//! Publishing events, and subscribing to them.
