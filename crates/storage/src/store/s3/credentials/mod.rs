//! Where the keys for S3 come from: the providers that Hadoop's and Amazon's Java classes stand for.

mod keys;
mod profile;
mod services;

use std::io;

use rusty_s3::Credentials;

use self::keys::{MissingCredentials, credentials_from};
use super::options::Options;
use super::response::Failure;

pub(super) const PROVIDERS: &str = "fs.s3a.aws.credentials.provider";
/// Hadoop's default list also has the instance's metadata service. Mohair calls that only if it is named.
const DEFAULT_PROVIDERS: &str = "SimpleAWSCredentialsProvider,EnvironmentVariableCredentialsProvider";
/// This provider narrows the rights of other keys, so those must not be used in its place.
pub(super) const ASSUMED_ROLE: &str = "AssumedRoleCredentialProvider";

#[derive(Clone, Copy)]
pub(super) enum Source {
    Anonymous,
    Settings,
    Environment,
    WebIdentity,
    Profile,
    Container,
    Instance,
}

/// The listed classes, without their packages.
pub(super) fn classes<'a>(options: &Options<'a>) -> impl Iterator<Item = &'a str> {
    let listed = options.get(PROVIDERS).unwrap_or(DEFAULT_PROVIDERS).split(',');
    listed.filter_map(|class| class.trim().rsplit('.').next()).filter(|name| !name.is_empty())
}

/// The sources that a provider class tries, in order, or `None` if the class is not supported.
pub(super) fn sources_of(class: &str) -> Option<&'static [Source]> {
    use Source::*;
    Some(match class {
        "AnonymousAWSCredentialsProvider" | "AnonymousCredentialsProvider" => &[Anonymous],
        "SimpleAWSCredentialsProvider" | "TemporaryAWSCredentialsProvider" => &[Settings],
        "EnvironmentVariableCredentialsProvider" => &[Environment],
        "WebIdentityTokenCredentialsProvider" | "WebIdentityTokenFileCredentialsProvider" => &[WebIdentity],
        "ProfileCredentialsProvider" | "ProfileAWSCredentialsProvider" => &[Profile],
        "ContainerCredentialsProvider" => &[Container],
        "InstanceProfileCredentialsProvider" => &[Instance],
        "IAMInstanceCredentialsProvider" | "EC2ContainerCredentialsProviderWrapper" => &[Container, Instance],
        "DefaultAWSCredentialsProviderChain" | "DefaultCredentialsProvider" => {
            &[Environment, WebIdentity, Profile, Container, Instance]
        }
        _ => return None,
    })
}

/// The credentials of the first provider that has any. `None` is anonymous access.
pub(super) fn find(options: &Options) -> Result<Option<Credentials>, Failure> {
    let mut reasons = Vec::new();
    for class in classes(options) {
        let Some(sources) = sources_of(class) else {
            reasons.push(format!("{class} in {PROVIDERS} is not supported"));
            if class == ASSUMED_ROLE {
                break;
            }
            continue;
        };
        for source in sources {
            match source.fetch(options) {
                Ok(credentials) => return Ok(credentials),
                Err(missing) if missing.is_transient => {
                    return Err(Failure::Transient(none_found(&missing.reason)));
                }
                Err(missing) => reasons.push(missing.reason),
            }
        }
    }
    Err(Failure::Final(none_found(&reasons.join("; "))))
}

impl Source {
    fn fetch(self, options: &Options) -> Result<Option<Credentials>, MissingCredentials> {
        let found = match self {
            Self::Anonymous => return Ok(None),
            Self::Settings => {
                credentials_from(["fs.s3a.access.key", "fs.s3a.secret.key", "fs.s3a.session.token"], |key| {
                    options.get(key)
                })?
            }
            Self::Environment => {
                let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
                credentials_from(names, |name| options.settings.get(name))?
            }
            Self::Profile => profile::keys_of_profile(options)?,
            Self::WebIdentity => services::keys_of_web_identity(options)?,
            Self::Container => services::keys_of_container(options.settings)?,
            Self::Instance => services::keys_of_instance(options.settings)?,
        };
        Ok(Some(found))
    }
}

fn none_found(reasons: &str) -> io::Error {
    io::Error::other(format!("there are no credentials for S3: {reasons}"))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::store::settings::StoreSettings;

    const CHAIN: (&str, &str) = (PROVIDERS, "com.amazonaws.auth.DefaultAWSCredentialsProviderChain");
    const ROLE_KEYS: &str = r#"{"AccessKeyId":"k","SecretAccessKey":"s","Token":"t"}"#;

    /// A loopback socket of the test's own, which stands in for the metadata service and for STS.
    struct Service(TcpListener);

    impl Service {
        fn new() -> Self {
            Self(TcpListener::bind("127.0.0.1:0").unwrap())
        }

        fn url(&self) -> String {
            format!("http://{}", self.0.local_addr().unwrap())
        }

        /// The access key and the token, or the error.
        fn find(&self, pairs: &[(&str, &str)]) -> String {
            let url = self.url();
            let own = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*url), ("AWS_ENDPOINT_URL_STS", &*url)];
            match find(&Options { settings: &StoreSettings::of(&[pairs, &own].concat()), bucket: "b" }) {
                Ok(keys) => keys
                    .map(|credentials| format!("{} {:?}", credentials.key(), credentials.token()))
                    .unwrap_or_default(),
                Err(Failure::Transient(error)) => format!("transient: {error}"),
                Err(Failure::Final(error) | Failure::Throttled(error) | Failure::WrongRegion(error, _)) => {
                    error.to_string()
                }
            }
        }

        /// Like [`Self::find`], while serving `replies`, each a status and a body. Also returns the last
        /// request.
        fn find_answering(&self, pairs: &[(&str, &str)], replies: &[(u16, &str)]) -> (String, String) {
            std::thread::scope(|scope| {
                let server =
                    scope.spawn(|| replies.iter().map(|reply| self.answer(*reply)).collect::<Vec<_>>());
                (self.find(pairs), server.join().unwrap().pop().unwrap())
            })
        }

        fn answer(&self, (status, body): (u16, &str)) -> String {
            let (mut socket, _) = self.0.accept().unwrap();
            let mut reader = BufReader::new(&socket);
            let mut request = String::new();
            while reader.read_line(&mut request).unwrap() > 2 {}
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader.take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
            let length = body.len();
            write!(
                socket,
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            )
            .unwrap();
            request
        }
    }

    #[test]
    fn the_metadata_service_is_not_asked_unless_it_is_named() {
        let service = Service::new();
        let error = service.find(&[]);
        assert!(error.contains("fs.s3a.access.key") && error.contains("AWS_ACCESS_KEY_ID"), "{error}");
        assert!(service.find(&[CHAIN, ("AWS_EC2_METADATA_DISABLED", "true")]).contains("no credentials"));
        let variables = [("AWS_ACCESS_KEY_ID", "k"), ("AWS_SECRET_ACCESS_KEY", "s"), CHAIN];
        assert_eq!([service.find(&variables[..2]), service.find(&variables)], ["k None"; 2]);
        let role = (PROVIDERS, "a.AssumedRoleCredentialProvider, a.EnvironmentVariableCredentialsProvider");
        assert!(service.find(&[variables[0], variables[1], role]).contains("not supported"));
        service.0.set_nonblocking(true).unwrap();
        assert_eq!(service.0.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_named_metadata_service_gives_the_keys_of_its_role() {
        let service = Service::new();
        let named = [(PROVIDERS, "a.IAMInstanceCredentialsProvider")];
        let (found, last) =
            service.find_answering(&named, &[(200, "pass"), (200, "worker"), (200, ROLE_KEYS)]);
        assert_eq!(found, r#"k Some("t")"#);
        assert!(last.contains("security-credentials/worker ") && last.contains("token: pass"), "{last}");
        assert!(service.find_answering(&named, &[(429, "")]).0.starts_with("transient"));
    }

    #[test]
    fn the_default_chain_finds_a_profile_a_container_role_and_a_web_identity() {
        let service = Service::new();
        let home = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            std::fs::write(home.path().join(name), text).unwrap();
            home.path().join(name).to_str().unwrap().to_owned()
        };
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        write(".aws/credentials", "[default]\naws_access_key_id = d\naws_secret_access_key=s\n");
        write(".aws/config", "# Ours\n[profile etl]\naws_access_key_id=e\naws_secret_access_key=s=\n[x]\n");
        let at_home = ("HOME", home.path().to_str().unwrap());
        assert_eq!(service.find(&[CHAIN, at_home]), "d None");
        assert_eq!(service.find(&[CHAIN, at_home, ("AWS_PROFILE", "etl")]), "e None");

        let url = service.url() + "/keys";
        let token = write("token", "proof\n");
        let container = [
            CHAIN,
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &url),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token),
        ];
        let (found, request) = service.find_answering(&container, &[(200, ROLE_KEYS)]);
        assert!(found == r#"k Some("t")"# && request.contains("authorization: proof\r"), "{found} {request}");

        let identity = [CHAIN, ("AWS_WEB_IDENTITY_TOKEN_FILE", &token), ("AWS_ROLE_ARN", "role")];
        let reply =
            "<AccessKeyId>w</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>";
        let (found, request) = service.find_answering(&identity, &[(200, reply)]);
        assert!(
            found == r#"w Some("t")"# && request.ends_with("WebIdentityToken=proof"),
            "{found} {request}"
        );
    }
}
