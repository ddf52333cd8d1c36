"""Stands in for cuda.core's graphs, with the rules that CUDA documents for conditional nodes."""

import ctypes
import threading

from cupy import _arrays, _streams

__version__ = "1.3.1"
_UNSET = 0xBAD  # With no default, a condition is undefined until a kernel of that launch sets it.


class Stream:
    def __init__(self, stream):
        self._stream = stream

    @staticmethod
    def from_handle(handle):
        return Stream(_streams.stream_at(handle))

    def __cuda_stream__(self):
        return 0, self._stream.ptr


class Device:
    def __init__(self, device_id=None):
        self._id, self._is_current = device_id, False

    def set_current(self):
        _arrays.current.device, self._is_current = self._id, True

    def create_graph_builder(self):
        assert self._is_current, "the device must be initialized"
        return GraphBuilder(None)


class GraphCondition:
    def __init__(self, builder):
        self._builder, self._value = builder, ctypes.c_uint(_UNSET)

    @property
    def handle(self):
        """The emulator's cudaGraphSetConditional writes there."""
        return ctypes.addressof(self._value)

    def _take(self):
        value, self._value.value = self._value.value, _UNSET
        assert value != _UNSET, "no kernel has set the condition"
        return value


class GraphBuilder:
    def __init__(self, parent):
        self._root = parent._root if parent else self
        self._stream, self._nodes, self._has_ended = Stream(_streams.Stream()), [], False
        self._conditions, self._bodies, self._loops = [], [], False

    @property
    def stream(self):
        return self._stream

    @property
    def _is_building(self):
        return self._stream._stream.nodes is not None

    def begin_building(self, mode="relaxed"):
        assert mode in ("global", "thread_local", "relaxed")
        assert not self._has_ended and not self._is_building
        self._stream._stream.nodes = self._nodes
        _streams.state.captures += 1
        return self

    def end_building(self):
        assert self._is_building
        self._stream._stream.nodes, self._has_ended = None, True
        _streams.state.captures -= 1
        return self

    def create_condition(self):
        assert self._is_building
        self._root._conditions.append(GraphCondition(self))
        return self._root._conditions[-1]

    def _body_for(self, condition):
        assert self._is_building and condition._builder is self, (
            "a handle has one node, in its graph"
        )
        condition._builder = None
        self._root._bodies.append(GraphBuilder(self))
        return self._root._bodies[-1]

    def if_then(self, condition):
        body = self._body_for(condition)
        nodes = body._nodes
        self._nodes.append(lambda: condition._take() and _run(nodes))
        return body

    def while_loop(self, condition):
        body = self._body_for(condition)
        nodes, self._root._loops = body._nodes, True

        def repeat():
            while condition._take():
                _run(nodes)

        self._nodes.append(repeat)
        return body

    def complete(self):
        assert self._root is self and all(each._has_ended for each in (self, *self._bodies))
        assert not any(each._builder for each in self._conditions), "a handle has no node"
        _streams.events["capture"] += 1
        return Graph(self._nodes, self._loops)


def _run(nodes):
    for node in nodes:
        node()


class Graph:
    def __init__(self, nodes, loops):
        self._nodes, self._loops, self._device = nodes, loops, _arrays.current.device

    def launch(self, stream):
        """One that loops runs beside the host, as on a device."""
        assert stream._stream is _streams.get_current_stream()
        assert self._device == _arrays.current.device
        run = self._start if self._loops else lambda: _run(self._nodes)
        _streams.submit("graph", run, [])

    def _start(self):
        _streams.running.append(_Runner(self._nodes))
        _streams.running[-1].start()


class _Runner(threading.Thread):
    def __init__(self, nodes):
        super().__init__(daemon=True)
        self._nodes, self.error = nodes, None

    def run(self):
        try:
            _run(self._nodes)
        except Exception as error:
            self.error = error

    def join(self):
        super().join()
        if self.error:
            raise self.error
