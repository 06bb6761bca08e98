//! `/ws/v1/mohair/`: asked, charged and used, as JSON.

use mohair_web::{Error, respond};

use super::{Answer, Call};
use crate::figures::{BadQuestion, Question};

impl Call {
    pub(super) async fn figures(&self, path: &[&str]) -> Answer {
        let question: Question = path.join("/").parse().map_err(|error| match error {
            BadQuestion::Unknown(_) => Error::not_found(error),
            BadQuestion::Id(_) => Error::bad_request(error),
        })?;
        let question = question.between(self.request.number("from")?, self.request.number("to")?);
        let json = self.context.answer(question, &self.caller()?).await?;
        Ok(respond("application/json; charset=utf-8", json))
    }
}
