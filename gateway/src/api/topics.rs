//! The JSON of topics.
