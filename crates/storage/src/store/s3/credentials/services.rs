//! Temporary keys from Amazon's services: the role of an instance, of a container or of a web identity.

use std::fs;
use std::time::Duration;

use rusty_s3::Credentials;
use ureq::Agent;

use super::{Lack, keys};
use crate::store::Stores;
use crate::store::s3::client::element;
use crate::store::s3::options::Options;
use crate::store::s3::{agent, endpoint};

const INSTANCE_SERVICE: &str = "http://169.254.169.254";
const CONTAINER_SERVICE: &str = "http://169.254.170.2";
const LOCAL_TIME_MAX: Duration = Duration::from_secs(5);

/// By the second version of the metadata service's protocol.
pub(super) fn keys_of_instance(stores: &Stores) -> Result<Credentials, Lack> {
    if stores.get("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err("AWS_EC2_METADATA_DISABLED is set".to_owned().into());
    }
    let service = stores.get("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or(INSTANCE_SERVICE);
    let service = service.trim_end_matches('/');
    let agent = local_agent(service, stores);
    let ask = || {
        let request = agent.put(format!("{service}/latest/api/token"));
        let request = request.header("x-aws-ec2-metadata-token-ttl-seconds", "60");
        let token = request.send_empty()?.body_mut().read_to_string()?;
        let get = |role: &str| {
            let request = agent.get(format!("{service}/latest/meta-data/iam/security-credentials/{role}"));
            request.header("x-aws-ec2-metadata-token", &token).call()?.body_mut().read_to_string()
        };
        get(get("")?.trim())
    };
    let answer = ask().map_err(|error| Lack {
        // Silence means that this machine is not an instance.
        is_transient: is_busy(&error),
        reason: format!("the instance's metadata service gave none ({error})"),
    })?;
    Ok(keys_in_json(&answer)?)
}

/// ECS and EKS name their service in the environment.
pub(super) fn keys_of_container(stores: &Stores) -> Result<Credentials, Lack> {
    let relative = stores.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    let url = relative.map(|path| format!("{CONTAINER_SERVICE}{path}"));
    let url = url.or_else(|| stores.get("AWS_CONTAINER_CREDENTIALS_FULL_URI").map(str::to_owned));
    let url = url.ok_or_else(|| "no AWS_CONTAINER_CREDENTIALS_ variable is set".to_owned())?;
    let token = match stores.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        Some(path) => Some(read_token(path)?),
        None => stores.get("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(str::to_owned),
    };
    let mut request = local_agent(&url, stores).get(&url);
    if let Some(token) = token {
        request = request.header("authorization", token);
    }
    let answer = request.call().and_then(|mut response| response.body_mut().read_to_string());
    Ok(keys_in_json(&answer.map_err(|error| unanswered("the container's service", &error))?)?)
}

/// Has STS exchange the token that Kubernetes keeps in a file.
pub(super) fn keys_of_web_identity(options: &Options) -> Result<Credentials, Lack> {
    let variable = |name| options.stores.get(name);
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
    keys(["AccessKeyId", "SecretAccessKey", "SessionToken"], |name| element(&answer, name)).map_err(|_| {
        let (status, code) = (response.status(), element(&answer, "Code").unwrap_or_default());
        Lack {
            is_transient: is_busy(&ureq::Error::StatusCode(status.as_u16()))
                || matches!(code, "Throttling" | "IDPCommunicationError"),
            reason: format!("STS gave none ({status}: {code:.300})"),
        }
    })
}

/// For a service on this machine or its link, which no proxy can reach.
fn local_agent(url: &str, stores: &Stores) -> Agent {
    let mut config =
        Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(LOCAL_TIME_MAX));
    if url.starts_with("https:") {
        config = config.tls_config(agent::tls(stores));
    }
    config.build().into()
}

fn is_busy(error: &ureq::Error) -> bool {
    matches!(error, ureq::Error::StatusCode(429 | 500..))
}

fn unanswered(service: &str, error: &ureq::Error) -> Lack {
    let is_transient = is_busy(error) || agent::is_transient(error);
    Lack { reason: format!("{service} gave none ({error})"), is_transient }
}

fn read_token(path: &str) -> Result<String, String> {
    let token = fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    Ok(token.trim().to_owned())
}

fn keys_in_json(answer: &str) -> Result<Credentials, String> {
    let fields: serde_json::Value = serde_json::from_str(answer).unwrap_or_default();
    keys(["AccessKeyId", "SecretAccessKey", "Token"], |name| fields[name].as_str())
        .map_err(|why| format!("{why} in the service's answer"))
}
