from harness import TINY, train
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment


def test_tensorboard_has_a_column_for_each_setting_of_any_run(tmp_path):
    train(tmp_path / "deep", *TINY, total_steps=60)
    train(tmp_path / "table", *TINY, "env=frozen_lake", total_steps=60)
    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    provider = MultiplexerDataProvider(events, str(tmp_path))
    backend = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.GetExperimentRequest()
    shown = get_experiment.Handler(RequestContext(), backend, "", request).run()
    columns = {info.name for info in shown.hparam_infos}
    assert {"replay.capacity", "learner.visit_power", "lr"} <= columns
    assert {"eval/return", "train/return"} <= {info.name.tag for info in shown.metric_infos}
