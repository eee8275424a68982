"""Where rows come from, and where models and predictions go."""
