//! The one cipher suite that OpenMLS is given, from the crates that the channels use.
//!
//! `openmls_rust_crypto` does the same for twelve suites. It would add some fifty crates to the build.

use std::{convert::Infallible, sync::Mutex};

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use hkdf::Hkdf;
use hmac::{Hmac, Mac};
use hpke::{Deserializable, Kem as _, OpModeR, OpModeS, Serializable, kdf::HkdfSha256};
use keryx_identity::Hash;
use openmls::prelude::tls_codec::SecretVLBytes;
use openmls_memory_storage::MemoryStorage;
use openmls_traits::{
    OpenMlsProvider,
    crypto::OpenMlsCrypto,
    random::OpenMlsRand,
    signatures::{Signer, SignerError},
    types::{
        AeadType, Ciphersuite, CryptoError, ExporterSecret, HashType, HpkeCiphertext, HpkeConfig,
        HpkeKeyPair, KemOutput, SignatureScheme,
    },
};
use rand::{Rng, SeedableRng, rngs::StdRng};
use sha2::Sha256;
use zeroize::Zeroizing;

/// ML-KEM-768 with X25519, ChaCha20-Poly1305, SHA-256 and Ed25519. Its code point is provisional.
pub(super) const SUITE: Ciphersuite = Ciphersuite::MLS_256_XWING_CHACHA20POLY1305_SHA256_Ed25519;

type Kem = hpke::kem::XWingRejectNonContrib;
type HpkeAead = hpke::aead::ChaCha20Poly1305;

pub(super) struct Provider {
    pub(super) storage: MemoryStorage,
    seed: Zeroizing<[u8; 32]>,
    random: Mutex<StdRng>,
}

impl Provider {
    /// All of its randomness comes from `seed`, which must be secret and used once.
    pub(super) fn new(storage: MemoryStorage, seed: [u8; 32]) -> Self {
        let random = StdRng::from_seed(*Hash::tagged("keryx/mls-random", &[&seed]).as_bytes());
        Self { storage, seed: Zeroizing::new(seed), random: Mutex::new(random) }
    }

    fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).fill_bytes(bytes);
    }
}

impl OpenMlsProvider for Provider {
    type CryptoProvider = Self;
    type RandProvider = Self;
    type StorageProvider = MemoryStorage;

    fn storage(&self) -> &MemoryStorage {
        &self.storage
    }

    fn crypto(&self) -> &Self {
        self
    }

    fn rand(&self) -> &Self {
        self
    }
}

impl OpenMlsRand for Provider {
    type Error = Infallible;

    fn random_array<const N: usize>(&self) -> Result<[u8; N], Infallible> {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        Ok(bytes)
    }

    fn random_vec(&self, length: usize) -> Result<Vec<u8>, Infallible> {
        let mut bytes = vec![0; length];
        self.fill(&mut bytes);
        Ok(bytes)
    }
}

// OpenMLS names an algorithm in each call. Only groups and key packages of `SUITE` are ever handed to it.
impl OpenMlsCrypto for Provider {
    fn supports(&self, suite: Ciphersuite) -> Result<(), CryptoError> {
        if suite == SUITE { Ok(()) } else { Err(CryptoError::UnsupportedCiphersuite) }
    }

    fn supported_ciphersuites(&self) -> Vec<Ciphersuite> {
        vec![SUITE]
    }

    fn hkdf_extract(&self, _: HashType, salt: &[u8], input: &[u8]) -> Result<SecretVLBytes, CryptoError> {
        Ok(Hkdf::<Sha256>::extract(Some(salt), input).0[..].into())
    }

    fn hmac(&self, _: HashType, key: &[u8], message: &[u8]) -> Result<SecretVLBytes, CryptoError> {
        let mac = Hmac::<Sha256>::new_from_slice(key).map_err(|_| CryptoError::InvalidLength)?;
        Ok(mac.chain_update(message).finalize().into_bytes()[..].into())
    }

    fn hkdf_expand(
        &self,
        _: HashType,
        key: &[u8],
        info: &[u8],
        length: usize,
    ) -> Result<SecretVLBytes, CryptoError> {
        let hkdf = Hkdf::<Sha256>::from_prk(key).map_err(|_| CryptoError::InvalidLength)?;
        let mut output = vec![0; length];
        hkdf.expand(info, &mut output).map_err(|_| CryptoError::HkdfOutputLengthInvalid)?;
        Ok(output.into())
    }

    fn hash(&self, _: HashType, data: &[u8]) -> Result<Vec<u8>, CryptoError> {
        Ok(Hash::of(data).as_bytes().to_vec())
    }

    fn aead_encrypt(
        &self,
        _: AeadType,
        key: &[u8],
        data: &[u8],
        nonce: &[u8],
        associated: &[u8],
    ) -> Result<Vec<u8>, CryptoError> {
        let mut buffer = data.to_vec();
        ChaCha20Poly1305::new(&array::<32>(key)?.into())
            .encrypt_in_place(&array::<12>(nonce)?.into(), associated, &mut buffer)
            .map_err(|_| CryptoError::TooMuchData)?;
        Ok(buffer)
    }

    fn aead_decrypt(
        &self,
        _: AeadType,
        key: &[u8],
        sealed: &[u8],
        nonce: &[u8],
        associated: &[u8],
    ) -> Result<Vec<u8>, CryptoError> {
        let mut buffer = sealed.to_vec();
        ChaCha20Poly1305::new(&array::<32>(key)?.into())
            .decrypt_in_place(&array::<12>(nonce)?.into(), associated, &mut buffer)
            .map_err(|_| CryptoError::AeadDecryptionError)?;
        Ok(buffer)
    }

    fn signature_key_gen(&self, _: SignatureScheme) -> Result<(Vec<u8>, Vec<u8>), CryptoError> {
        let Ok(seed) = self.random_array();
        Ok((seed.to_vec(), SigningKey::from_bytes(&seed).verifying_key().to_bytes().to_vec()))
    }

    fn verify_signature(
        &self,
        _: SignatureScheme,
        data: &[u8],
        key: &[u8],
        signature: &[u8],
    ) -> Result<(), CryptoError> {
        VerifyingKey::from_bytes(&array(key)?)
            .map_err(|_| CryptoError::InvalidPublicKey)?
            .verify_strict(data, &Signature::from_bytes(&array(signature)?))
            .map_err(|_| CryptoError::InvalidSignature)
    }

    fn sign(&self, _: SignatureScheme, data: &[u8], key: &[u8]) -> Result<Vec<u8>, CryptoError> {
        Ok(SigningKey::from_bytes(&array(key)?).sign(data).to_bytes().to_vec())
    }

    fn hpke_seal(
        &self,
        _: HpkeConfig,
        key: &[u8],
        info: &[u8],
        associated: &[u8],
        text: &[u8],
    ) -> Result<HpkeCiphertext, CryptoError> {
        let public = Deserializable::from_bytes(key).map_err(|_| CryptoError::InvalidPublicKey)?;
        // OpenMLS seals on several threads. With a generator for each input, a seed gives one result.
        let seed = Hash::tagged("keryx/mls-seal", &[&*self.seed, key, info, associated, text]);
        let mut random = StdRng::from_seed(*seed.as_bytes());
        let (encapsulation, sealed) = hpke::single_shot_seal_with_rng::<HpkeAead, HkdfSha256, Kem>(
            &OpModeS::Base,
            &public,
            info,
            text,
            associated,
            &mut random,
        )
        .map_err(|_| CryptoError::HpkeEncryptionError)?;
        Ok(HpkeCiphertext { kem_output: encapsulation.to_bytes().to_vec().into(), ciphertext: sealed.into() })
    }

    fn hpke_open(
        &self,
        _: HpkeConfig,
        input: &HpkeCiphertext,
        key: &[u8],
        info: &[u8],
        associated: &[u8],
    ) -> Result<Vec<u8>, CryptoError> {
        let open = || {
            hpke::single_shot_open::<HpkeAead, HkdfSha256, Kem>(
                &OpModeR::Base,
                &Deserializable::from_bytes(key)?,
                &Deserializable::from_bytes(input.kem_output.as_slice())?,
                info,
                input.ciphertext.as_slice(),
                associated,
            )
        };
        open().map_err(|_| CryptoError::HpkeDecryptionError)
    }

    /// Only external commits need it, and a group has none.
    fn hpke_setup_sender_and_export(
        &self,
        _: HpkeConfig,
        _: &[u8],
        _: &[u8],
        _: &[u8],
        _: usize,
    ) -> Result<(KemOutput, ExporterSecret), CryptoError> {
        Err(CryptoError::SenderSetupError)
    }

    /// Only external commits need it, and a group has none.
    fn hpke_setup_receiver_and_export(
        &self,
        _: HpkeConfig,
        _: &[u8],
        _: &[u8],
        _: &[u8],
        _: &[u8],
        _: usize,
    ) -> Result<ExporterSecret, CryptoError> {
        Err(CryptoError::ReceiverSetupError)
    }

    fn derive_hpke_keypair(&self, _: HpkeConfig, input: &[u8]) -> Result<HpkeKeyPair, CryptoError> {
        let (private, public) = Kem::derive_keypair(input);
        Ok(HpkeKeyPair { private: private.to_bytes().to_vec().into(), public: public.to_bytes().to_vec() })
    }
}

/// The key of one leaf. It is not the agent's own, which signs only tagged statements.
pub(super) struct LeafKey(pub(super) SigningKey);

impl Signer for LeafKey {
    fn sign(&self, payload: &[u8]) -> Result<Vec<u8>, SignerError> {
        Ok(self.0.sign(payload).to_bytes().to_vec())
    }

    fn signature_scheme(&self) -> SignatureScheme {
        SignatureScheme::ED25519
    }
}

fn array<const N: usize>(bytes: &[u8]) -> Result<[u8; N], CryptoError> {
    bytes.try_into().map_err(|_| CryptoError::InvalidLength)
}
