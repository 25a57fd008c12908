"""Human and random-play scores of the 57 Atari games, which put the games on one scale.

The figures are quoted from google-deepmind/dqn_zoo, `atari_data.py`.
"""

from typing import NamedTuple


class Baseline(NamedTuple):
    human: float
    random: float

    def normalise(self, score: float) -> float:
        """0 for random play, 1 for the human score."""
        return (score - self.random) / (self.human - self.random)


BASELINES = {
    "alien": Baseline(human=7127.7, random=227.8),
    "amidar": Baseline(human=1719.5, random=5.8),
    "assault": Baseline(human=742.0, random=222.4),
    "asterix": Baseline(human=8503.3, random=210.0),
    "asteroids": Baseline(human=47388.7, random=719.1),
    "atlantis": Baseline(human=29028.1, random=12850.0),
    "bank_heist": Baseline(human=753.1, random=14.2),
    "battle_zone": Baseline(human=37187.5, random=2360.0),
    "beam_rider": Baseline(human=16926.5, random=363.9),
    "berzerk": Baseline(human=2630.4, random=123.7),
    "bowling": Baseline(human=160.7, random=23.1),
    "boxing": Baseline(human=12.1, random=0.1),
    "breakout": Baseline(human=30.5, random=1.7),
    "centipede": Baseline(human=12017.0, random=2090.9),
    "chopper_command": Baseline(human=7387.8, random=811.0),
    "crazy_climber": Baseline(human=35829.4, random=10780.5),
    "defender": Baseline(human=18688.9, random=2874.5),
    "demon_attack": Baseline(human=1971.0, random=152.1),
    "double_dunk": Baseline(human=-16.4, random=-18.6),
    "enduro": Baseline(human=860.5, random=0.0),
    "fishing_derby": Baseline(human=-38.7, random=-91.7),
    "freeway": Baseline(human=29.6, random=0.0),
    "frostbite": Baseline(human=4334.7, random=65.2),
    "gopher": Baseline(human=2412.5, random=257.6),
    "gravitar": Baseline(human=3351.4, random=173.0),
    "hero": Baseline(human=30826.4, random=1027.0),
    "ice_hockey": Baseline(human=0.9, random=-11.2),
    "jamesbond": Baseline(human=302.8, random=29.0),
    "kangaroo": Baseline(human=3035.0, random=52.0),
    "krull": Baseline(human=2665.5, random=1598.0),
    "kung_fu_master": Baseline(human=22736.3, random=258.5),
    "montezuma_revenge": Baseline(human=4753.3, random=0.0),
    "ms_pacman": Baseline(human=6951.6, random=307.3),
    "name_this_game": Baseline(human=8049.0, random=2292.3),
    "phoenix": Baseline(human=7242.6, random=761.4),
    "pitfall": Baseline(human=6463.7, random=-229.4),
    "pong": Baseline(human=14.6, random=-20.7),
    "private_eye": Baseline(human=69571.3, random=24.9),
    "qbert": Baseline(human=13455.0, random=163.9),
    "riverraid": Baseline(human=17118.0, random=1338.5),
    "road_runner": Baseline(human=7845.0, random=11.5),
    "robotank": Baseline(human=11.9, random=2.2),
    "seaquest": Baseline(human=42054.7, random=68.4),
    "skiing": Baseline(human=-4336.9, random=-17098.1),
    "solaris": Baseline(human=12326.7, random=1236.3),
    "space_invaders": Baseline(human=1668.7, random=148.0),
    "star_gunner": Baseline(human=10250.0, random=664.0),
    "surround": Baseline(human=6.5, random=-10.0),
    "tennis": Baseline(human=-8.3, random=-23.8),
    "time_pilot": Baseline(human=5229.2, random=3568.0),
    "tutankham": Baseline(human=167.6, random=11.4),
    "up_n_down": Baseline(human=11693.2, random=533.4),
    "venture": Baseline(human=1187.5, random=0.0),
    "video_pinball": Baseline(human=17667.9, random=16256.9),
    "wizard_of_wor": Baseline(human=4756.5, random=563.5),
    "yars_revenge": Baseline(human=54576.9, random=3092.9),
    "zaxxon": Baseline(human=9173.3, random=32.5),
}
