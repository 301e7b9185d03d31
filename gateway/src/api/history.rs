//! The JSON of history.
