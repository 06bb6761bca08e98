//! Temporary keys from Amazon's services: the role of an instance, of a container or of a web identity.

use std::fs;
use std::time::Duration;

use rusty_s3::Credentials;
use ureq::Agent;

use super::keys::{MissingCredentials, credentials_from};
use crate::store::s3::options::Options;
use crate::store::s3::response::element;
use crate::store::s3::{agent, endpoint};
use crate::store::settings::StoreSettings;

const INSTANCE_SERVICE: &str = "http://169.254.169.254";
const CONTAINER_SERVICE: &str = "http://169.254.170.2";
const LOCAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Gets the instance role's keys from the metadata service, by version 2 of its protocol.
pub(super) fn keys_of_instance(settings: &StoreSettings) -> Result<Credentials, MissingCredentials> {
    if settings.get("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err("AWS_EC2_METADATA_DISABLED is set".to_owned().into());
    }
    let service = settings.get("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or(INSTANCE_SERVICE);
    let service = service.trim_end_matches('/');
    let agent = local_agent(service, settings);
    let fetch = || {
        let request = agent.put(format!("{service}/latest/api/token"));
        let request = request.header("x-aws-ec2-metadata-token-ttl-seconds", "60");
        let token = request.send_empty()?.body_mut().read_to_string()?;
        let get = |role: &str| {
            let request = agent.get(format!("{service}/latest/meta-data/iam/security-credentials/{role}"));
            request.header("x-aws-ec2-metadata-token", &token).call()?.body_mut().read_to_string()
        };
        get(get("")?.trim())
    };
    let answer = fetch().map_err(|error| MissingCredentials {
        // No answer means that this machine is not an instance, so only a busy answer is retried.
        is_transient: is_busy(&error),
        reason: format!("the instance's metadata service gave none ({error})"),
    })?;
    Ok(keys_in_json(&answer)?)
}

/// Gets the container role's keys from the service that ECS or EKS names in the environment.
pub(super) fn keys_of_container(settings: &StoreSettings) -> Result<Credentials, MissingCredentials> {
    let relative = settings.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    let url = relative.map(|path| format!("{CONTAINER_SERVICE}{path}"));
    let url = url.or_else(|| settings.get("AWS_CONTAINER_CREDENTIALS_FULL_URI").map(str::to_owned));
    let url = url.ok_or_else(|| "no AWS_CONTAINER_CREDENTIALS_ variable is set".to_owned())?;
    let token = match settings.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        Some(path) => Some(read_token(path)?),
        None => settings.get("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(str::to_owned),
    };
    let mut request = local_agent(&url, settings).get(&url);
    if let Some(token) = token {
        request = request.header("authorization", token);
    }
    let answer = request.call().and_then(|mut response| response.body_mut().read_to_string());
    Ok(keys_in_json(&answer.map_err(|error| unanswered("the container's service", &error))?)?)
}

/// Has STS exchange the token that Kubernetes keeps in a file.
pub(super) fn keys_of_web_identity(options: &Options) -> Result<Credentials, MissingCredentials> {
    let variable = |name| options.settings.get(name);
    let (Some(path), Some(role)) = (variable("AWS_WEB_IDENTITY_TOKEN_FILE"), variable("AWS_ROLE_ARN")) else {
        return Err("AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN are not both set".to_owned().into());
    };
    let region = variable("AWS_REGION").unwrap_or_else(|| endpoint::configured_region(options));
    let amazons = || format!("https://{}", endpoint::amazon_host("sts", region));
    let url = variable("AWS_ENDPOINT_URL_STS").map_or_else(amazons, str::to_owned);
    let token = read_token(path)?;
    let form = [
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", variable("AWS_ROLE_SESSION_NAME").unwrap_or("mohair")),
        ("WebIdentityToken", &token),
    ];
    let agent = agent::new(options, url.starts_with("https:")).map_err(|bad| bad.to_string())?;
    let mut response = agent.post(&url).send_form(form).map_err(|error| unanswered("STS", &error))?;
    let answer = response.body_mut().read_to_string().map_err(|error| unanswered("STS", &error))?;
    credentials_from(["AccessKeyId", "SecretAccessKey", "SessionToken"], |name| element(&answer, name))
        .map_err(|_| {
            let status = response.status();
            let code = element(&answer, "Code").unwrap_or_default();
            MissingCredentials {
                is_transient: is_busy(&ureq::Error::StatusCode(status.as_u16()))
                    || matches!(code, "Throttling" | "IDPCommunicationError"),
                reason: format!("STS gave none ({status}: {code:.300})"),
            }
        })
}

/// An HTTP client for a local or link-local service, which no proxy can reach.
fn local_agent(url: &str, settings: &StoreSettings) -> Agent {
    let mut config = Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(LOCAL_TIMEOUT));
    if url.starts_with("https:") {
        config = config.tls_config(agent::tls(settings));
    }
    config.build().into()
}

fn is_busy(error: &ureq::Error) -> bool {
    matches!(error, ureq::Error::StatusCode(429 | 500..))
}

fn unanswered(service: &str, error: &ureq::Error) -> MissingCredentials {
    let is_transient = is_busy(error) || agent::is_transient(error);
    MissingCredentials { reason: format!("{service} gave none ({error})"), is_transient }
}

fn read_token(path: &str) -> Result<String, String> {
    let token = fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    Ok(token.trim().to_owned())
}

fn keys_in_json(answer: &str) -> Result<Credentials, String> {
    let fields: serde_json::Value = serde_json::from_str(answer).unwrap_or_default();
    credentials_from(["AccessKeyId", "SecretAccessKey", "Token"], |name| fields[name].as_str())
        .map_err(|why| format!("{why} in the service's answer"))
}
