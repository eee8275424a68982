from streamclf.scoring.scorer import start_scoring as start_scoring
