from streamclf.api.estimators import estimator_class  # noqa: F401
