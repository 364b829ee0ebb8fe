//! The token and revocation endpoints (RFC 6749 and RFC 7009).

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::clients::Client;
use super::grants::{Grant, Ticket};
use super::parameters::Parameters;
use super::throttle::Deed;
use super::{At, FailedSignIn, Server, unverifiable};
use crate::config::RedirectUri;
use crate::identity::{Access, Denied};
use crate::net::oauth::challenge_of;
use crate::store::Purpose;
use crate::upstream::key_of;

/// An error response. The cause of a refused credential is for the operator alone.
pub struct Refusal {
    status: StatusCode,
    error: &'static str,
    description: String,
    cause: Option<Denied>,
}

/// The content of an authorization code.
#[derive(Deserialize, Serialize)]
pub struct Code {
    pub ticket: Ticket,
    pub challenge: String,
}

pub async fn issue(
    Extension(server): At,
    Extension(address): Extension<IpAddr>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    let (form, client) = server.authenticate(&headers, &body)?;
    let (ticket, event) = match required(&form, "grant_type")? {
        "authorization_code" => (server.open_code(&form, &client)?, "token_issued"),
        "refresh_token" => (server.open_refresh_token(&form, &client)?, "token_refreshed"),
        _ => {
            return Err(Refusal::new(
                "unsupported_grant_type",
                "use authorization_code or refresh_token",
            ));
        }
    };
    let mut grant = server.grant_for(&ticket).await?;
    if ticket.number == 0 && form.get("redirect_uri").is_some_and(|sent| sent != grant.redirect_uri)
    {
        return Err(invalid("the code was sent to another redirect_uri").into());
    }
    let resources = &server.identity.resources;
    let resource = resources.named(form.get("resource").unwrap_or(&grant.resource));
    if resource.as_ref() != Some(&grant.resource) {
        return Err(Refusal::new(
            "invalid_target",
            "the grant is for another resource, or for one that is gone",
        ));
    }
    if !server.throttle.admits(Deed::Token(grant.id.clone())) {
        let refusal = Refusal::new("temporarily_unavailable", "too many refreshes; wait a minute");
        return Err(refusal.with(StatusCode::TOO_MANY_REQUESTS));
    }
    let can_refresh = server.confirm(&mut grant, &client, ticket.number > 0).await?;

    grant.scopes = form.scopes().out_of(&grant.scopes);
    let Grant { id, person, resource, scopes, .. } = &grant;
    let (token, seconds) = server.identity.issue(&Access {
        grant: id,
        person,
        client: &client.id,
        resource,
        scopes,
    })?;
    let until = server.identity.recognise(person)?.until;
    let details = json!({"user": grant.user, "grant": id, "client": client.id, "address": address});
    if !server.gateway.audit.commit_event(event, details).await {
        return Err(Denied::Unverifiable("the audit log cannot be written".into()).into());
    }
    let next = server.advance(&ticket, person, until).await?;

    let mut answer = json!({"access_token": token, "token_type": "Bearer", "expires_in": seconds});
    answer["scope"] = scopes.join(" ").into();
    if can_refresh {
        answer["refresh_token"] =
            server.seal(Purpose::RefreshToken, &[&client.id], until.remaining(), &next).into();
    }
    Ok(Json(answer))
}

/// Either token ends the whole grant. One that is unknown, or another client's, is no error.
pub async fn revoke(Extension(server): At, headers: HeaderMap, body: Bytes) -> Result<(), Refusal> {
    let (form, client) = server.authenticate(&headers, &body)?;
    let token = required(&form, "token")?;
    let key = match server.open::<Ticket>(Purpose::RefreshToken, &[&client.id], token) {
        Some(ticket) => ticket.key,
        None => match server.identity.grant_of(token) {
            Some([user, grant, holder]) if holder == client.id => key_of(&user, &grant),
            _ => return Ok(()),
        },
    };
    let revoked = match server.grant(&key).await.map_err(unverifiable)? {
        Some(grant) => server.revoke(&grant, "client").await,
        // A store that has lost the grant has not ended its access tokens.
        None => server.identity.revoke_grant(key.rsplit('/').next().unwrap_or_default()).await,
    };
    Ok(revoked.map_err(unverifiable)?)
}

impl Server {
    fn authenticate(
        &self,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<(Parameters, Client), Refusal> {
        let form = Parameters::read(body);
        let form =
            form.ok_or_else(|| Refusal::new("invalid_request", "a parameter is repeated"))?;
        let refuse = |cause: String| Refusal {
            cause: Some(Denied::Invalid(cause)),
            ..Refusal::new("invalid_client", "the client is unknown, or its secret is wrong")
                .with(StatusCode::UNAUTHORIZED)
        };
        let basic = headers.get(AUTHORIZATION).and_then(read_basic);
        let (id, secret) = match &basic {
            Some([id, secret]) => (id.as_str(), Some(secret.as_str())),
            None => (form.get("client_id").unwrap_or_default(), form.get("client_secret")),
        };
        let client = self.known_client(id).map_err(refuse)?;
        if !client.has_secret(secret) {
            return Err(refuse(format!("it is not the secret of the client {}", client.id)));
        }
        Ok((form, client))
    }

    fn open_refresh_token(&self, form: &Parameters, client: &Client) -> Result<Ticket, Refusal> {
        let token = required(form, "refresh_token")?;
        let ticket = self.open(Purpose::RefreshToken, &[&client.id], token);
        Ok(ticket
            .ok_or_else(|| invalid("the refresh token has expired, or is not this client's"))?)
    }

    /// Without the verifier a code is nothing, and so it cannot end its grant either.
    fn open_code(&self, form: &Parameters, client: &Client) -> Result<Ticket, Refusal> {
        let code: Option<Code> = self.open(Purpose::Code, &[&client.id], required(form, "code")?);
        let code = code.ok_or_else(|| invalid("the code has expired, or is not this client's"))?;
        let verifier = required(form, "code_verifier")?;
        if !(43..=128).contains(&verifier.len()) || challenge_of(verifier) != code.challenge {
            return Err(invalid("the code_verifier is wrong").into());
        }
        Ok(code.ticket)
    }

    /// Ends a grant whose person no longer counts. Says whether they can be confirmed again later.
    async fn confirm(
        &self,
        grant: &mut Grant,
        client: &Client,
        is_refresh: bool,
    ) -> Result<bool, Denied> {
        let confirmed = async {
            if *self.identity.recognise(&grant.person)?.caller.id != *grant.user {
                return Err(invalid("its user goes by another id now"));
            }
            if !RedirectUri::parse(&grant.redirect_uri)
                .is_ok_and(|uri| self.allows_for(client, &uri))
            {
                return Err(invalid("its redirect URI is no longer allowed"));
            }
            if is_refresh {
                grant.person = self.read_again(&grant.user, &grant.person).await?;
                return Ok(true);
            }
            self.can_read_again(&grant.user, &grant.person).await.map_err(unverifiable)
        };
        let confirmed = confirmed.await;
        if let Err(Denied::Invalid(_)) = confirmed {
            self.revoke(grant, "sign_in_ended").await.map_err(unverifiable)?;
        }
        confirmed
    }
}

impl Refusal {
    pub fn new(error: &'static str, description: impl Into<String>) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            error,
            description: description.into(),
            cause: None,
        }
    }

    #[must_use]
    pub fn with(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

/// A client throws its tokens away on `invalid_grant`, so an outage must not look like one.
impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        let refusal = match denied {
            Denied::Unverifiable(_) => {
                Self::new("temporarily_unavailable", "try again in a moment")
                    .with(StatusCode::SERVICE_UNAVAILABLE)
            }
            _ => Self::new("invalid_grant", "the code or token is not valid; sign in again"),
        };
        Self { cause: Some(denied), ..refusal }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let header = match self.status.as_u16() {
            401 => Some([(WWW_AUTHENTICATE, r#"Basic realm="tollhouse""#)]),
            429 => Some([(RETRY_AFTER, "60")]),
            503 => Some([(RETRY_AFTER, "5")]),
            _ => None,
        };
        let body = json!({"error": self.error, "error_description": self.description});
        (self.status, header, self.cause.map(FailedSignIn).map(Extension), Json(body))
            .into_response()
    }
}

fn required<'a>(form: &'a Parameters, name: &str) -> Result<&'a str, Refusal> {
    form.get(name).ok_or_else(|| Refusal::new("invalid_request", format!("{name} is missing")))
}

fn invalid(cause: &str) -> Denied {
    Denied::Invalid(cause.into())
}

/// Not every client encodes the two parts as RFC 6749 demands, so a `+` is left as it is.
fn read_basic(value: &HeaderValue) -> Option<[String; 2]> {
    let (_, encoded) = value
        .to_str()
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    Some(<[&str; 2]>::from(pair.split_once(':')?).map(decode))
}
