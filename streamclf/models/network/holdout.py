from streamclf.models.network.shuffling import HoldoutRows as HoldoutRows
