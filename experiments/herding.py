"""Herding and cascades, as Vives surveys them, and the urn experiment of Schoebel and others."""

import cascade_fit
import numpy as np
from findings import DATA, Finding, claim, disputed, falls, rises, show, without_data

from jaxlearn import herding
from jaxlearn.herding import ActionGrid, Cascade, GaussianSignal, LinearSignal, SmithSorensen


def findings():
    yield from cascades()
    yield from timing()
    yield from limited_observation()
    yield from experiment()


def cascades():
    end = Cascade.binary(0.7).limit()
    statement = "With binary signals a cascade surely begins, and may be wrong"
    holds = abs(end.right + end.wrong - 1) < 1e-12 and end.wrong > 0
    yield claim(statement, holds, "right and wrong: {}", [end.right, end.wrong])
    crowd = Cascade.binary(0.7, prior=0.51).limit().cascade_on[0, 1]
    statement = "Everyone may end up in the worse restaurant"
    yield claim(statement, crowd > 0, "with probability {}", crowd)
    ends = [Cascade.binary(0.7).replace(tie=x).limit().right for x in ("own", "random", "herd")]
    statement = "The textbook example needs no rule for ties"
    yield disputed(statement, np.ptp(np.array(ends)) < 1e-9, "right under three rules: {}", ends)
    wrong = Cascade(signal=[[0.3, 0, 0.7], [0, 0.3, 0.7]]).market().wrong[-1]
    statement = "Any discrete signal allows a wrong cascade"
    yield disputed(statement, wrong > 1e-12, "probability {} if signals can rule out states", wrong)
    left = {n: ActionGrid(n_actions=n, tie="random").limit().loss for n in (2, 3, 5, 21)}
    trend, step = [left[n] for n in (2, 5, 21)], [left[2], left[3]]
    statement = "Richer action sets tend to leave less to learn (Lee)"
    yield claim(statement, falls(trend), "final loss {} with 2, 5, 21 actions", trend)
    yield disputed("Each extra action helps", falls(step), "final loss {} with 2, 3", step)
    wrong = [SmithSorensen(x).limit().wrong for x in (GaussianSignal(1.0), LinearSignal(0.5))]
    statement = "The last herd is surely right only if signals are unbounded (Smith-Sorensen)"
    yield claim(statement, wrong[0] == 0 < wrong[1], "wrong: {}; bounded, {}", *wrong)
    errors = herding.MarketMaker().market(500).mse[np.r_[0, 49, 499]]
    statement = "A competitive price converges to the value (Avery-Zemsky)"
    yield claim(statement, errors[-1] < 1e-5, "squared error {} after 1, 50, 500 trades", errors)


def timing():
    invest = herding.GaleSequence(60).market().all_invest[-1]
    statement = "With no cascade, all of a long queue may still invest (Gale)"
    yield claim(statement, invest > 0.1, "probability {} among 60", invest)
    cutoffs = [herding.GaleDelay(x).market().cutoff for x in (0.1, 0.5, 0.9)]
    yield claim("Patient agents delay more (Gale)", rises([0, *cutoffs]), "cutoffs {}", cutoffs)
    follow = herding.GaleDelay(0.9).market().follow_cutoff
    statement = "An agent who waited always follows an investor"
    yield disputed(statement, follow <= -1, "not with a signal below {}", follow)
    found = herding.GulLundholm().market()
    gaps = found.squared_gap, found.fixed_order_gap
    statement = "Forecasts cluster when agents choose their timing (Gul-Lundholm)"
    yield claim(statement, rises(gaps), "squared gap {}, against {} in a fixed order", *gaps)
    found = herding.ChamleyGale().market()
    statement = "Investment that is worth making can collapse (Chamley-Gale)"
    holds = found.expected_value > 0 and found.collapse > 0
    yield claim(statement, holds, "with probability {}", found.collapse)
    cutoffs = herding.WaitingGame().market().cutoff
    statement = "A waiting game can have several equilibria (Chamley)"
    yield claim(statement, len(cutoffs) > 1, "cutoffs {}", cutoffs)


def limited_observation():
    samples = (herding.WordOfMouth(herding.BinarySignal(0.7), sample_size=n) for n in (1, 2))
    errors = [model.market(100).error[-1].max() for model in samples]
    statement = "Word of mouth teaches fully from samples of two, and not of one"
    yield claim(statement, errors[1] < 1e-6 < errors[0], "errors {} after 100 rounds", errors)
    gains = [herding.ReputationalHerding(correlation=x).market().imitation_gain for x in (0, 0.5)]
    statement = "Managers gain by imitating if smart signals are correlated (Scharfstein-Stein)"
    yield claim(statement, abs(gains[0]) < 1e-12 < gains[1], "gain {} at 0 and 0.5", gains)


def experiment():
    if not DATA:
        yield without_data("Schoebel, Rieskamp and Huber's estimates")
        return
    model = cascade_fit.fits(DATA)["weighted, unmirrored"].model
    for name, (median, low, high) in cascade_fit.PUBLISHED.items():
        ours, published = getattr(model, name), f"{median} in [{low}, {high}]"
        # Theirs averages single subjects' estimates, and pooling unlike subjects lowers lam.
        statement = f"The pooled urn model's {name} lies in the interval published for subjects"
        yield Finding(statement, published, show(ours), bool(low < ours < high), name != "lam")


def figures():
    return {
        "cascades": Cascade.binary(0.7).market(20).plot(),
        "speed": herding.plot_learning_speed(),
    }
