//! Auxiliary services: servers inside the node that hold an application's data for longer than its containers
//! live, such as the MapReduce shuffle. Hadoop loads them as Java classes, and here they are built in.
//!
//! To add a service, such as Spark's shuffle:
//!
//! 1. Give it a module beside `mapreduce`, with a type that implements [`AuxService`] and a server for its
//!    protocol.
//! 2. Accept its name and read its keys in `conf/src/services.rs`, list the keys in
//!    `conf/keys/in-effect.txt`, and keep their values in `Settings::from_conf`.
//! 3. Open it in [`AuxServices::open`].
//! 4. Name it in the messages that list the services, in [`AuxServices::read_data`] and
//!    `conf/src/services.rs`. The end-to-end tests use `spark_shuffle` as their unknown service.
//! 5. If it must keep a port that the kernel chose over a restart, add a field beside the MapReduce shuffle's
//!    to `NodeRecord` and [`PreviousPorts`], and fill them in `node/start.rs` and `recovery.rs`.
//! 6. If `mohair up` should run it, turn it on in `mohair/src/local/mod.rs`.
//!
//! Every service is handed its containers' data, and has its metadata passed to masters and containers. The
//! journal stores what [`AuxService::read_data`] returns for each application, and nothing else. A service
//! that learns more over its own socket, as Spark's does when an executor registers, must store that itself,
//! or [`AuxService`] needs a new method for it.

mod interface;
mod mapreduce;

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use mohair_conf::SHUFFLE_SERVICE;
use mohair_model::{ApplicationId, ContainerId};
use mohair_wire::BindError;
use mohair_wire::proto::StringBytesMap;

use self::interface::{AuxService, InvalidData};
use self::mapreduce::MapReduceShuffle;
use crate::address::{NodeAddress, PreviousPorts};
use crate::application::Application;
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::state::RunningRecord;

/// The services that this node runs. The container table tells them when applications start and stop.
#[derive(Debug, Default)]
pub(crate) struct AuxServices(Vec<Arc<dyn AuxService>>);

/// The data that came with one container, as each service has read it.
#[derive(Debug, Default)]
pub(crate) struct ServiceData(Vec<(Arc<dyn AuxService>, Bytes)>);

/// Serves one service's port for as long as it is polled.
pub(crate) type ServiceTask = Pin<Box<dyn Future<Output = ()> + Send>>;

impl AuxServices {
    /// Opens the port of each service that the settings ask for. The node spawns the returned tasks once it
    /// has recovered its applications, and until then clients wait in the backlog.
    pub(crate) fn open(
        settings: &Settings,
        address: &NodeAddress,
        previous: &PreviousPorts,
    ) -> Result<(Self, Vec<ServiceTask>), BindError> {
        let mut services = Self::default();
        let mut tasks: Vec<ServiceTask> = Vec::new();
        if let Some(port) = &settings.shuffle_port {
            let (shuffle, listener) = MapReduceShuffle::open(address, port, previous.shuffle)?;
            tasks.push(Box::pin(shuffle.clone().serve(listener, settings.network.limits.http)));
            services.0.push(shuffle);
        }
        Ok((services, tasks))
    }

    pub(crate) fn port_of(&self, name: &str) -> Option<u16> {
        self.named(name).map(|service| service.port())
    }

    /// What masters and containers are told of each service, by its name.
    pub(crate) fn metadata(&self) -> Vec<StringBytesMap> {
        let entry = |service: &Arc<dyn AuxService>| StringBytesMap {
            key: Some(service.name().to_owned()),
            value: Some(service.metadata()),
        };
        self.0.iter().map(entry).collect()
    }

    /// Checks that this node has every service that container `id` asks for, and has each read its data.
    pub(crate) fn read_data(&self, id: ContainerId, sent: &[StringBytesMap]) -> Result<ServiceData, Refusal> {
        if let Some(name) = sent.iter().map(StringBytesMap::key).find(|name| self.named(name).is_none()) {
            let fix = match name {
                SHUFFLE_SERVICE => "List it in yarn.nodemanager.aux-services",
                _ => "The only one that Mohair has is mapreduce_shuffle",
            };
            return Err(Refusal::NoSuchService { id, name: name.to_owned(), fix });
        }
        let mut read = ServiceData::default();
        for service in &self.0 {
            let Some(entry) = sent.iter().rfind(|entry| entry.key() == service.name()) else { continue };
            match service.read_data(entry.value.clone().unwrap_or_default()) {
                Ok(data) => read.0.extend(data.map(|data| (service.clone(), data))),
                Err(InvalidData { expected }) => {
                    return Err(Refusal::InvalidServiceData {
                        id,
                        name: service.name().to_owned(),
                        expected,
                    });
                }
            }
        }
        Ok(read)
    }

    /// Hands each service the data that the previous run stored for it.
    pub(crate) fn recover(&self, application: &Arc<Application>, record: &RunningRecord) {
        for (name, data) in record.service_data() {
            // The data of a service that is turned off stays in the record, in case it is turned on again.
            application.set_service_data(name, &data.0);
            if let Some(service) = self.named(name) {
                service.recover(application, &data.0);
            }
        }
    }

    pub(crate) fn stop_application(&self, id: ApplicationId) {
        self.0.iter().for_each(|service| service.stop_application(id));
    }

    fn named(&self, name: &str) -> Option<&Arc<dyn AuxService>> {
        self.0.iter().find(|service| service.name() == name)
    }
}

impl ServiceData {
    /// Starts the application in each service that does not have this data for it yet.
    pub(crate) fn hand_to_services(self, application: &Arc<Application>) {
        for (service, data) in self.0 {
            if application.set_service_data(service.name(), &data) {
                service.start_application(application, &data);
            }
        }
    }
}
