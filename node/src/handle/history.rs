//! An agent's conversations.
