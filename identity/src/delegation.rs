//! An agent's word that another key serves its calls.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{AgentKey, Did, Invalid, Timestamp, verify_jws};

const KIND: &str = "keryx-replica+json";
/// About twice what one takes.
const LONGEST: usize = 1024;

/// Lets a replica answer and make live calls as an agent. Its signature has been checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delegation {
    /// The agent, which has signed it.
    pub agent: Did,
    /// The replica's own key.
    pub replica: Did,
    /// When it stops being valid.
    pub expires: Timestamp,
}

impl Delegation {
    /// How long replicas serve without their home: time enough to replace it, even over a holiday.
    pub const LIFETIME: Duration = Duration::from_hours(7 * 24);

    /// A compact JWS, so that whoever checks a replica's signed reply or audit log needs no node.
    pub fn issue(key: &AgentKey, replica: Did, expires: Timestamp) -> String {
        key.sign_jws(KIND, json!(Self { agent: key.did(), replica, expires }).to_string().as_bytes())
    }

    /// Checks that it is signed by its agent and is for `replica`, whatever its date.
    pub fn read(text: &str, replica: Did) -> Result<Self, Invalid> {
        let invalid = |cause: &str| Invalid::because(format_args!("the replica's delegation {cause}"));
        if text.len() > LONGEST {
            return Err(invalid("is too long"));
        }
        let (signer, payload) = verify_jws(KIND, text).map_err(|_| invalid("has no valid signature"))?;
        match serde_json::from_slice::<Self>(&payload) {
            Ok(read) if read.agent == signer && read.replica == replica => Ok(read),
            _ => Err(invalid("is for another key")),
        }
    }

    /// The same, and that it is valid at `time`.
    pub fn verify(text: &str, replica: Did, time: Timestamp) -> Result<Self, Invalid> {
        let delegation = Self::read(text, replica)?;
        delegation.ensure_valid(time).map(|()| delegation)
    }

    /// Fails if it has expired by `time`.
    pub fn ensure_valid(&self, time: Timestamp) -> Result<(), Invalid> {
        if self.expires <= time {
            return Err(Invalid::because(format_args!(
                "the replica's delegation expired at {}",
                self.expires.to_the_second()
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delegation_holds_only_for_its_signer_its_replica_and_its_time() {
        let [agent, replica, other] = [1, 2, 3].map(|seed| AgentKey::from_seed(&[seed; 32]));
        let at = Timestamp::from_millis;
        let text = Delegation::issue(&agent, replica.did(), at(2000));
        let delegation = Delegation::verify(&text, replica.did(), at(1999)).unwrap();
        assert_eq!(delegation.agent, agent.did());
        assert!(Delegation::verify(&text, replica.did(), at(2000)).is_err());
        assert!(Delegation::read(&text, other.did()).is_err());
        let forged = other.sign_jws(KIND, json!(delegation).to_string().as_bytes());
        assert!(Delegation::read(&forged, replica.did()).is_err());
    }
}
