"""Train on 20 IID sites on Flower's Simulation Engine; compare with a central fit."""

import tutorial_data
from engine import print_scores, score, simulate
from sklearn.svm import SVC


def main():
    X, X_test, y, y_test = tutorial_data.load(seed=0)
    strategy = simulate(X, y, 20, SVC(), eval_set=(X_test, y_test))
    models = {"Federated": strategy.model_, "Central": SVC().fit(X, y)}

    print_scores({name: score(model, X_test, y_test) for name, model in models.items()})
    federated, central = (model.predict(X_test) for model in models.values())
    print(f"\nSame prediction for {sum(federated == central)} of {len(y_test)} rows.")
    print(strategy.report_)
    if not strategy.report_.certified:
        raise SystemExit("The run did not reach the central model.")


if __name__ == "__main__":
    main()
