//! Durable messages on the network: the delivery rules, wired to links, the store and timers.

mod collector;
mod courier;
mod deposits;
pub(crate) mod host;
mod intake;
mod waiters;

pub(crate) use collector::collect;
pub(crate) use courier::{Couriers, wake};
pub(crate) use host::Logins;
pub(crate) use intake::receive_live;
pub(crate) use waiters::Waiters;
