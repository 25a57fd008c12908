"""Small logs, and ways to load them."""

import csv
import io

from dqn.data import DataSet

SHOP = """\
episode,stock,price,segment,member,action,reward,terminated,truncated
1,1200,19.99,new,true,wait,0,false,false
1,1180,19.99,new,true,discount,1250.5,false,false
1,950,17.5,régulier,true,wait,-3.25,true,false
2,40,5.25,régulier,false,discount,12,false,false
2,38,5.25,"big, loyal",false,call back,0.125,false,false
2,30,4.75,"big, loyal",false,wait,-1,false,true
3,2500,1020.4,new,true,wait,7.5,false,false
3,2400,1020.4,new,false,discount,2.5,true,false
"""


def rewritten(change=lambda cell: cell, text=SHOP, **dialect):
    """The table with `change` applied to every cell below the header."""
    header, *rows = csv.reader(io.StringIO(text))
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(
        [header, *([change(cell) for cell in row] for row in rows)]
    )
    return out.getvalue()


def load(folder, content, spaces=None, name="log.csv", **keys):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return DataSet(folder / name, **keys).load(spaces)


def transitions(log):
    """Each one as (observation, action, reward, next observation or None after a real end)."""

    def shown(row):
        return tuple(value for frames in log.frames for value in frames[row].ravel().tolist())

    return [
        (
            shown(row),
            log.spaces.actions.decode(int(log.action[row])),
            float(log.reward[row + 1]),
            None if log.terminal[row + 1] else shown(row + 1),
        )
        for row in range(len(log))
        if not log.last[row]
    ]
