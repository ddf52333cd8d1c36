"""Where each of Paddle's modules gets its names.

`paddle.a.b` has the public names of `dy2st.a.b`, if there is one, and then those of its row:

    nn.layer.base:   the names that follow are in this module of dy2st; `:` alone is dy2st itself
    name             one of them, and `*` all of its public ones
    name=other       one that is called `other` there
    name>path        the module `paddle.path`
    @path            all the names of `paddle.path`
    !name            a name that can be imported, and raises when it is used

A key such as `a.{b,c}` is a row for each, and a module may have several rows.
"""

_ROWS = {
    "": ": float=float32 int=int32 paddle> compat._switches: __version__=full_version",
    "version": "compat._switches: full_version",
    "framework": ": ParamAttr get_default_dtype set_default_dtype in_dynamic_mode no_grad",
    "nn.layer": "@nn",
    "nn.layer.{activation,common,container,conv,distance,layers,loss,norm,pooling}": "@nn",
    "nn.layer.{rnn,transformer,vision}": "@nn",
    "tensor.{attribute,creation,linalg,logic,manipulation,math,ops,random,search,stat}": "@tensor",
}


def _expanded(key: str) -> list[str]:
    stem, _, choices = key.rstrip("}").partition("{")
    return [stem + choice for choice in choices.split(",")]


MODULES: dict[str, str] = {}
for _key, _row in _ROWS.items():
    for _path in _expanded(_key):
        MODULES[_path] = f"{MODULES.get(_path, '')} {_row}"
