//! The protections that `fs.s3a.` keys ask for. Each becomes headers of the requests, or is refused.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};

use super::endpoint;
use super::options::{Options, Setting};
use crate::store::settings::BadSetting;

pub(super) const ALGORITHM: [&str; 2] =
    ["fs.s3a.encryption.algorithm", "fs.s3a.server-side-encryption-algorithm"];
pub(super) const KEY: [&str; 2] = ["fs.s3a.encryption.key", "fs.s3a.server-side-encryption.key"];
const CUSTOMER_KEY_BYTES: usize = 32;

/// Hadoop's name for each canned ACL, and S3's.
const ACLS: [(&str, &str); 8] = [
    ("Private", "private"),
    ("PublicRead", "public-read"),
    ("PublicReadWrite", "public-read-write"),
    ("AuthenticatedRead", "authenticated-read"),
    ("AwsExecRead", "aws-exec-read"),
    ("LogDeliveryWrite", "log-delivery-write"),
    ("BucketOwnerRead", "bucket-owner-read"),
    ("BucketOwnerFullControl", "bucket-owner-full-control"),
];

/// Each unsupported key, the feature that it asks for, and the values that are harmless.
const REFUSED: [(&str, &str, &[&str]); 8] = [
    ("fs.s3a.proxy.domain", "NTLM authentication to a proxy", &[]),
    ("fs.s3a.proxy.workstation", "NTLM authentication to a proxy", &[]),
    ("fs.s3a.accesspoint.required", "access through an S3 access point", &["false"]),
    ("fs.s3a.accesspoint.arn", "access through an S3 access point", &[]),
    ("fs.s3a.delegation.token.binding", "access to S3 by delegation tokens", &[]),
    ("fs.s3a.signing-algorithm", "another signer than Version 4", &["AWS4SignerType", "AWSS3V4SignerType"]),
    ("fs.s3a.http.signer.enabled", "a signer written in Java", &["false"]),
    (
        "fs.s3a.s3.client.factory.impl",
        "an S3 client written in Java",
        &["org.apache.hadoop.fs.s3a.DefaultS3ClientFactory"],
    ),
];

pub(super) type Header = (&'static str, String);

/// The headers that the site's settings add to requests.
#[derive(Default)]
pub(super) struct Protection {
    pub on_every_request: Vec<Header>,
    /// The headers for each request that reads or writes an object's contents, or gets its status.
    pub on_contents: Vec<Header>,
    /// The headers for the request that creates an object.
    pub on_creation: Vec<Header>,
}

impl Protection {
    pub(super) fn new(options: &Options) -> Result<Self, BadSetting> {
        refuse_unsupported(options)?;
        let mut protection = Self::default();
        if let Some(algorithm) = options.find(&ALGORITHM) {
            protection.encrypt(&algorithm, options)?;
        }
        if let Some(acl) = options.find(&["fs.s3a.acl.default"]) {
            let known = ACLS.iter().find(|(hadoops, own)| [*hadoops, *own].contains(&acl.value));
            let fix = || format!("write one of {}", ACLS.map(|(name, _)| name).join(", "));
            let (_, name) = known.ok_or_else(|| acl.bad("this is not one of S3's canned ACLs", fix()))?;
            protection.on_creation.push(("x-amz-acl", (*name).to_owned()));
        }
        if let Some(class) = options.get("fs.s3a.create.storage.class") {
            protection.on_creation.push(("x-amz-storage-class", class.to_ascii_uppercase()));
        }
        if options.is("fs.s3a.requester.pays.enabled", "true") {
            protection.on_every_request.push(("x-amz-request-payer", "requester".to_owned()));
        }
        Ok(protection)
    }

    fn encrypt(&mut self, algorithm: &Setting, options: &Options) -> Result<(), BadSetting> {
        let key = options.find(&KEY);
        let name = match (algorithm.value.to_ascii_uppercase().as_str(), &key) {
            ("AES256" | "SSE-S3", None) => "AES256",
            ("AES256" | "SSE-S3", Some(key)) => {
                return Err(key.bad("SSE-S3 takes no key", "remove the key, or choose SSE-KMS or SSE-C"));
            }
            ("SSE-KMS", _) => "aws:kms",
            ("DSSE-KMS", _) => "aws:kms:dsse",
            ("SSE-C", Some(key)) => return self.use_customer_key(key),
            ("SSE-C", None) => return Err(algorithm.bad("SSE-C needs a key", format!("set {}", KEY[0]))),
            (other, _) => {
                let problem = if other.starts_with("CSE-") {
                    "client-side encryption is not supported"
                } else {
                    "this is not a method of encryption"
                };
                return Err(algorithm.bad(problem, "write AES256, SSE-KMS, DSSE-KMS or SSE-C"));
            }
        };
        self.on_creation.push(("x-amz-server-side-encryption", name.to_owned()));
        if let Some(key) = key {
            self.on_creation.push(("x-amz-server-side-encryption-aws-kms-key-id", key.value.to_owned()));
        }
        if let Some(context) = options.find(&["fs.s3a.encryption.context"]).filter(|_| name != "AES256") {
            self.on_creation.push(("x-amz-server-side-encryption-context", encode_context(&context)?));
        }
        Ok(())
    }

    fn use_customer_key(&mut self, key: &Setting) -> Result<(), BadSetting> {
        let bytes = BASE64_STANDARD.decode(key.value).ok().filter(|bytes| bytes.len() == CUSTOMER_KEY_BYTES);
        let bytes =
            bytes.ok_or_else(|| key.bad("this is not a key for SSE-C", "write 32 bytes in Base64"))?;
        self.on_contents = vec![
            ("x-amz-server-side-encryption-customer-algorithm", "AES256".to_owned()),
            ("x-amz-server-side-encryption-customer-key", key.value.to_owned()),
            ("x-amz-server-side-encryption-customer-key-md5", BASE64_STANDARD.encode(Md5::digest(bytes))),
        ];
        Ok(())
    }
}

fn refuse_unsupported(options: &Options) -> Result<(), BadSetting> {
    for (key, feature, harmless) in REFUSED {
        if let Some(setting) = options.find(&[key])
            && !harmless.iter().any(|value| value.eq_ignore_ascii_case(setting.value))
        {
            let fix = "remove it from the daemons' configuration, only if that is safe";
            return Err(setting.bad(format!("{feature} is not supported"), fix));
        }
    }
    match options.find(&["fs.s3a.endpoint.fips"]) {
        Some(fips) if fips.value.eq_ignore_ascii_case("true") && endpoint::is_fixed_without_fips(options) => {
            Err(fips.bad("fs.s3a.endpoint is not a FIPS endpoint", "set fs.s3a.endpoint.region in its place"))
        }
        _ => Ok(()),
    }
}

/// Turns `a=1,b=2` into the Base64 of a JSON object, which is how S3 takes a KMS encryption context.
fn encode_context(context: &Setting) -> Result<String, BadSetting> {
    let pair =
        |text: &str| text.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
    let pairs = context.value.split(',').filter(|text| !text.trim().is_empty()).map(pair);
    let pairs: Option<serde_json::Map<String, serde_json::Value>> = pairs.collect();
    let pairs =
        pairs.ok_or_else(|| context.bad("this is not a list of pairs", "write NAME=VALUE,NAME=VALUE"))?;
    Ok(BASE64_STANDARD.encode(serde_json::Value::Object(pairs).to_string()))
}
